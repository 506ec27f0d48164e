"""What a dataset or a collection holds: its sites and patches, their statistics and the card."""
