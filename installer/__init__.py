"""Setting up a checkout, and the offline bundle. What runs on the PC needs the standard library alone."""
