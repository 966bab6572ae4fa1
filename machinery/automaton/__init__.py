"""The Automaton over Thrift."""
