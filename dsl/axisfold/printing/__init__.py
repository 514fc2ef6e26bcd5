"""The expression printer, and what all generated text shares."""
