"""The `diffnb` command. Commands import the library when run, which keeps `--help` fast."""
