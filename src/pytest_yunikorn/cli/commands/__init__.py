"""One module for each sub-command.

A module's docstring is the command's help text. It defines `add_arguments(parser)` and `run_command(arguments)`,
which returns the exit status.
"""
