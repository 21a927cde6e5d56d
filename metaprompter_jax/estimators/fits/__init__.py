"""The methods other than `auto`: how each fits, scores new texts, and is stored."""
