package s3proxy

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"
)

type nullUpload struct {
	Key       string
	ID        string `xml:"UploadId"`
	Initiated time.Time

	parts map[int]nullObject
}

func (n *Null) multipart(w http.ResponseWriter, r *http.Request, request Request, object nullObject) {
	query := r.URL.Query()
	upload := n.uploads[query.Get("uploadId")]
	switch {
	case request.Op == MultipartCreate:
		upload = &nullUpload{Key: request.Key, ID: strconv.Itoa(object.serial), Initiated: nullTime, parts: map[int]nullObject{}}
		n.uploads[upload.ID] = upload
		reply(w, "InitiateMultipartUploadResult", upload)
	case query.Has("uploads"):
		open := slices.DeleteFunc(slices.Collect(maps.Values(n.uploads)), func(u *nullUpload) bool {
			return !strings.HasPrefix(u.Key, request.Key)
		})
		reply(w, "ListMultipartUploadsResult", struct{ Upload []*nullUpload }{open})
	case upload == nil:
		refuse(w, r, http.StatusNotFound, "NoSuchUpload")
	case request.Op == MultipartPart:
		number, _ := strconv.Atoi(query.Get("partNumber"))
		upload.parts[number] = object
		w.Header().Set("ETag", object.etag())
	case request.Op == MultipartComplete:
		whole := nullObject{serial: object.serial}
		var body strings.Builder
		for _, number := range slices.Sorted(maps.Keys(upload.parts)) {
			whole.size += upload.parts[number].size
			body.WriteString(upload.parts[number].body.Value())
		}
		whole.body = unique.Make(body.String())
		delete(n.uploads, upload.ID)
		n.store(upload.Key, whole)
		reply(w, "CompleteMultipartUploadResult", struct{ Key, ETag string }{upload.Key, whole.etag()})
	case request.Op == MultipartAbort:
		delete(n.uploads, upload.ID)
		w.WriteHeader(http.StatusNoContent)
	default:
		refuse(w, r, http.StatusNotImplemented, "NotImplemented")
	}
}
