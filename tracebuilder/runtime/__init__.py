"""What every call runs on: the journal, the budget, the meter, prompts and errors."""
