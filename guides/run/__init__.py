"""A learning run: the loop, its folder and history, the leak screen and the gate."""
