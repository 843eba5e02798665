"""The engram memory: its entries, association, the background mosaic and the file."""
