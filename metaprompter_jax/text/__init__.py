"""Templates, tokenising and packing: strings in, arrays out."""
