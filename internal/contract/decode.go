package contract

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// Decode reads one of this package's bodies. It is stricter than encoding/json,
// which would match keys of any case and take a missing or null field for zero.
//
// Unknown keys are ignored. A field must be present and not null, unless it is
// a pointer, is omitted when empty, or has one of these `contract` tags:
// "nullable" may be missing or null, and "default" may be missing. A field
// tagged "uuid" must hold one, and is respelled in lower case with hyphens.
// An error names the field and never quotes its value.
func Decode[T any](data []byte) (T, error) {
	var body T
	if !utf8.Valid(data) {
		return body, errors.New("the body is not UTF-8")
	}
	err := decodeValue(data, reflect.ValueOf(&body).Elem())
	return body, err
}

// ParseJobID checks that text is a UUID and returns its one spelling as an ID.
func ParseJobID(text string) (string, error) {
	id, err := uuid.Parse(text)
	if err != nil || uuid.Validate(text) != nil {
		return "", errors.New("expected a UUID")
	}
	return id.String(), nil
}

func isNull(data []byte) bool { return string(data) == "null" }

func decodeValue(data []byte, into reflect.Value) error {
	if own, ok := into.Addr().Interface().(json.Unmarshaler); ok {
		return own.UnmarshalJSON(data)
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return decodeValue(data, into.Elem())
	case reflect.Struct:
		return decodeStruct(data, into)
	case reflect.Map:
		return decodeMap(data, into)
	case reflect.Slice:
		if into.Type().Elem().Kind() != reflect.Uint8 {
			return decodeList(data, into)
		}
		if len(data) == 0 || data[0] != '"' || json.Unmarshal(data, into.Addr().Interface()) != nil {
			return errors.New("expected standard base64")
		}
		return nil
	default:
		if isNull(data) || json.Unmarshal(data, into.Addr().Interface()) != nil {
			return fmt.Errorf("expected a value of type %s", into.Kind())
		}
		return nil
	}
}

func members(data []byte) (map[string]json.RawMessage, error) {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil || object == nil {
		return nil, errors.New("expected a JSON object")
	}
	return object, nil
}

func decodeStruct(data []byte, into reflect.Value) error {
	object, err := members(data)
	if err != nil {
		return err
	}
	for field, value := range into.Fields() {
		name, omitted, _ := strings.Cut(field.Tag.Get("json"), ",")
		rule := field.Tag.Get("contract")
		optional := omitted != "" || field.Type.Kind() == reflect.Pointer || rule == "nullable"
		member, present := object[name]
		switch {
		case optional && (!present || isNull(member)):
			continue
		case !present && rule == "default":
			member = emptyOf(field.Type)
		case !present:
			return fmt.Errorf("%s is missing", name)
		}
		err := decodeValue(member, value)
		if err == nil && rule == "uuid" {
			var id string
			id, err = ParseJobID(value.String())
			value.SetString(id)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func emptyOf(t reflect.Type) []byte {
	switch t.Kind() {
	case reflect.Map:
		return []byte("{}")
	case reflect.Slice:
		return []byte("[]")
	default:
		return []byte("0")
	}
}

func decodeMap(data []byte, into reflect.Value) error {
	object, err := members(data)
	if err != nil {
		return err
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(object)))
	for name, member := range object {
		value := reflect.New(into.Type().Elem()).Elem()
		if err := decodeValue(member, value); err != nil {
			return fmt.Errorf("%.64q: %w", name, err)
		}
		into.SetMapIndex(reflect.ValueOf(name).Convert(into.Type().Key()), value)
	}
	return nil
}

func decodeList(data []byte, into reflect.Value) error {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil || items == nil {
		return errors.New("expected a list")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := decodeValue(item, into.Index(i)); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	return nil
}
