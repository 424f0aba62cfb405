package s3proxy

import (
	"net/http"
	"strings"
)

// Op is a set of S3 operations.
type Op uint

// The operations that the proxy tells apart.
const (
	Put Op = 1 << iota
	Get
	Head
	List
	Delete
	BatchDelete
	Copy // of an object or of one part
	MultipartCreate
	MultipartPart
	MultipartComplete
	MultipartAbort
	MultipartList
	Other // bucket calls, tagging, attributes

	// Write is every operation that stores bytes.
	Write = Put | Copy | MultipartCreate | MultipartPart | MultipartComplete
)

func (o Op) String() string {
	names := []string{"put", "get", "head", "list", "delete", "batch-delete", "copy",
		"mp-create", "mp-part", "mp-complete", "mp-abort", "mp-list", "other"}
	var set []string
	for i, name := range names {
		if o&(1<<i) != 0 {
			set = append(set, name)
		}
	}
	if set == nil {
		return "any"
	}
	return strings.Join(set, "|")
}

// Request describes one request that reached the proxy.
type Request struct {
	Op        Op
	Bucket    string
	Key       string // for List and MultipartList, the prefix
	Delimiter string
	NextPage  bool // a List that continues an earlier one
	Fault     Fault
}

func classify(r *http.Request) Request {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	request := Request{Op: operation(r, key), Bucket: bucket, Key: key}
	if query := r.URL.Query(); key == "" {
		request.Key = query.Get("prefix")
		request.Delimiter = query.Get("delimiter")
		request.NextPage = query.Get("continuation-token") != "" || query.Get("marker") != "" || query.Get("key-marker") != ""
	}
	return request
}

func operation(r *http.Request, key string) Op {
	query := r.URL.Query()
	for _, subresource := range []string{"tagging", "acl", "attributes", "versioning", "location", "object-lock"} {
		if query.Has(subresource) {
			return Other
		}
	}
	var byMethod map[string]Op
	switch {
	case r.Header.Get("X-Amz-Copy-Source") != "":
		return Copy
	case query.Has("uploads"):
		byMethod = map[string]Op{http.MethodPost: MultipartCreate, http.MethodGet: MultipartList}
	case query.Has("uploadId"):
		byMethod = map[string]Op{http.MethodPut: MultipartPart, http.MethodPost: MultipartComplete,
			http.MethodDelete: MultipartAbort, http.MethodGet: MultipartList}
	case key == "":
		byMethod = map[string]Op{http.MethodGet: List, http.MethodPost: BatchDelete}
	default:
		byMethod = map[string]Op{http.MethodPut: Put, http.MethodGet: Get, http.MethodHead: Head, http.MethodDelete: Delete}
	}
	if op, ok := byMethod[r.Method]; ok {
		return op
	}
	return Other
}
