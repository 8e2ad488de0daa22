"""The best guess we can defend for a run not yet trained. docs/method.md describes the model."""
