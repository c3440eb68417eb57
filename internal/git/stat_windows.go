package git

import "io/fs"

// Windows has neither a time of change nor an inode in a plain stat.
func systemStat(fs.FileInfo) Stat { return Stat{} }
