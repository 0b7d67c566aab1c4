"""Bounds on an input, each far above real use. Past one, reading stops at once and in bounded memory.

JSON is read to a depth of at least 500, against under 10 in real files. Its decoders stop at Python's recursion
limit, from 1,000 to 10,000 by version, and each reader reports that.
"""

# The longest real lines are nodes' worth of progress bars and lists of rank groups, of a few megabytes.
MAX_LINE_BYTES = 64 * 2**20
# Eight times the largest job that has been described in public, of about 131,072 GPUs.
MAX_RANKS = 2**20
# Real logs shrink 10 to 300 times. Deflate cannot pass 1,032; zstd reaches 30,000 on repeated bytes.
MAX_DECOMPRESSED_PER_BYTE = 1000
# A small file may be one line many times over, so the ratio holds only past this much output.
DECOMPRESSED_GRACE_BYTES = 256 * 2**20
