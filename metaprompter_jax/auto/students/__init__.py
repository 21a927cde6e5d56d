"""Students: small classifiers that learn from the answers of a fitted one, their teacher."""
