"""Runs first in each page's process, so that no example reaches a default port."""

from machinery import AsyncClient, Client, Worker


def redirect(grpc, thrift):
    Worker.__init__.__defaults__ = (grpc,)
    Client.__init__.__defaults__ = AsyncClient.__init__.__defaults__ = (thrift,)
