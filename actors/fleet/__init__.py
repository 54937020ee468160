"""The Fleet actor: admission, budget and the recall of recorded results."""
