"""In a re-run, the Gateway answers from the record of the original, and reaches no model."""
