"""The content of assets: reading and converting their files, and their unpacked form in the cache."""
