"""Decoding images with Pillow, which is imported only when it is used."""
