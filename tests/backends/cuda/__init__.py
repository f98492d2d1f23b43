"""What only a GPU can show. Tests that take `gpu` also run on the emulator, unless `card_only`."""
