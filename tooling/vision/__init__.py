"""Pictures: reading them, their panels and words, and what they copy or resemble."""
