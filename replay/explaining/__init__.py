"""Why a run ended as it did, and what to do next."""
