package sandbox

import "strings"

// WithoutUsers cuts the user information out of each URL in a list such as GOPROXY's.
func WithoutUsers(list string) string {
	parts := strings.Split(list, "://")
	for i := 1; i < len(parts); i++ {
		authority, _, _ := strings.Cut(parts[i], "/")
		parts[i] = parts[i][strings.LastIndexByte(authority, '@')+1:]
	}
	return strings.Join(parts, "://")
}
