"""The sparse models: learning, sparse coding, mosaics and saving."""
