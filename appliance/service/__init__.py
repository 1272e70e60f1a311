"""The unattended service behind `omline serve`."""
