"""The `omline` command. Each module here is one subcommand."""
