"""Any number of pictures: running them here or on Ray, and saving the results."""
