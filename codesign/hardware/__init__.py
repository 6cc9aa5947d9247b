"""What an accelerator is made of: atoms, memories and instructions, without gateware."""
