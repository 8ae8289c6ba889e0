"""Training the networks that ship with the package. `training/README.md` has the commands."""
