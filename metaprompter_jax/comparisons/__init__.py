"""The systems that Similarity Prompting is compared with: PET, P-tuning and others."""
