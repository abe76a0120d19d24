"""What happens on one session: calls, the questions that they ask, and who gets which."""
