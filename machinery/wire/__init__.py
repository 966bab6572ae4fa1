"""The Thrift and protobuf formats, shared by servers and clients. No I/O."""
