"""The protobuf messages of proto/, under their own names.

They live in a private descriptor pool, so an application can also import code that it generated
from zenbpm.proto. The default pool would refuse the second copy.
"""

from importlib.resources import files

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

POOL = DescriptorPool()
JOB_STREAM = "/grpc.ZenBpm/JobStream"
EXTENDED_STREAM = "/machinery.Workers/Work"

_files = FileDescriptorSet.FromString((files(__package__) / "messages.binpb").read_bytes()).file
for _message in message_factory.GetMessages(_files, POOL).values():
    globals()[_message.__name__] = _message
for _value in POOL.FindEnumTypeByName("grpc.JobStreamErrorCode").values:
    globals()[_value.name] = _value.number
