package names

// BuiltInPolicy is the name under which every agent protects its own namespace. No other policy may have it.
const BuiltInPolicy = "hookfleet"
