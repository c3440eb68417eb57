package fetch

// No client runs on Windows.

func (mark) write(string) {}

func readMark(string) mark { return mark{} }
