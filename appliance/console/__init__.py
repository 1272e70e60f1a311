"""The local web page of the service."""
