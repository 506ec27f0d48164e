"""Making a collection from datasets, and splitting it by site."""
