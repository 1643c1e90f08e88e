"""Servers and clients for the network tests."""
