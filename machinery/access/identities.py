"""The identities of the access file, each with a role and a token or a certificate's name.

Tokens are kept only as digests, and no error here quotes one.
"""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from machinery.core.errors import CannotStart, Denied
from machinery.core.files import read_toml

Role = Literal["worker", "client", "operator"]


class Identity(Struct, frozen=True):
    name: str
    role: Role

    def require(self, role: Role) -> None:
        """An operator may do all that the others may."""
        if self.role not in (role, "operator"):
            raise Denied(f"this needs the role {role}, but {self.name} has the role {self.role}")


class _Entry(Struct, forbid_unknown_fields=True):
    role: Role
    # Too long to guess, and fit for a header.
    token: Annotated[str, Meta(pattern=r"^[!-~]{20,500}\Z")] | None = None
    certificate: Annotated[str, Meta(min_length=1)] | None = None


class Identities:
    def __init__(self) -> None:
        self._by_digest: dict[bytes, Identity] = {}
        self._by_certificate: dict[str, Identity] = {}

    @classmethod
    def read(cls, file: Path) -> "Identities":
        identities = cls()
        for name, table in read_toml(file).items():
            try:
                identities._add(name, msgspec.convert(table, _Entry))
            except msgspec.ValidationError as error:
                about_token = "$.token" in str(error)
                problem = "a token is 20 to 500 ASCII characters without spaces"
                raise CannotStart(
                    f"{name!r} in {file}: {problem if about_token else error}"
                ) from None
        return identities

    def with_tokens(self) -> set[Role]:
        return {identity.role for identity in self._by_digest.values()}

    def with_certificates(self) -> set[Role]:
        return {identity.role for identity in self._by_certificate.values()}

    def identify(self, token: str | None, certificate: str | None) -> Identity:
        """`certificate` is the common name of one that TLS has verified. A token outranks it."""
        if token is not None:
            identity, problem = self._by_digest.get(_digest(token)), "the token is not known"
        elif certificate is not None:
            identity = self._by_certificate.get(certificate)
            problem = f"the certificate of {certificate!r} has no role"
        else:
            identity, problem = None, "this server needs a token or a client certificate"
        if identity is None:
            raise Denied(problem)
        return identity

    def _add(self, name: str, entry: _Entry) -> None:
        identity = Identity(name, entry.role)
        if entry.token is None and entry.certificate is None:
            raise msgspec.ValidationError("it needs a `token` or a `certificate`")
        owners = []
        if entry.token:
            owners.append(self._by_digest.setdefault(_digest(entry.token), identity))
        if entry.certificate:
            owners.append(self._by_certificate.setdefault(entry.certificate, identity))
        for owner in owners:
            if owner is not identity:
                raise msgspec.ValidationError(f"it has the same credentials as {owner.name!r}")


def _digest(token: str) -> bytes:
    # Looking up a digest takes a time that says nothing about the token.
    return hashlib.sha256(token.encode(errors="replace")).digest()
