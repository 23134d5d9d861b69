"""From the text of a YAML file to a frozen `Policy`."""
