"""The scenario language: its steps, the file loader, and the execution of steps in a trial."""
