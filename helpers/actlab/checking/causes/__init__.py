"""Why a candidate fails. Each function runs experiments on it, and says what they showed, or nothing."""
