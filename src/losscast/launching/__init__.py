"""From a goal or a budget to a run that can be launched."""
