"""The codecs for the standard library's types and for users' classes.

Each module lists its codecs in `CODECS`. See `burr_core.serde.codec` for what a codec does.
"""
