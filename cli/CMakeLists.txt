# The `lazulite` command.
