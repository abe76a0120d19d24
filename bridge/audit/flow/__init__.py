"""Which objects and functions each expression can stand for, and which handlers reach each step."""
