"""The stages that the backends share: encode, collapse, bucket, verify and rank."""
