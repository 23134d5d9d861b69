"""`selector doctor`: checks a setup, and changes nothing."""
