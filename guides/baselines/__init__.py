"""Published methods to compare with, on the same harness."""
