package durable

// SyncDir does nothing: Windows cannot flush a directory opened for reading, and NTFS journals names itself.
func SyncDir(string) error { return nil }
