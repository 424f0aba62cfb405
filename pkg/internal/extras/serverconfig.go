package extras

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"

	"clickhouse-backup/pkg/internal/keeper"
)

// serverConfig is the part of ClickHouse's config that no system table shows.
type serverConfig struct {
	AccessControlPath text `xml:"access_control_path"`
	UserDirectories   struct {
		All []userDirectory `xml:",any"`
	} `xml:"user_directories"`
	Collections  collectionStorage `xml:"named_collections_storage"`
	ZooKeeper    ensemble          `xml:"zookeeper"`
	Keeper       ensemble          `xml:"keeper"`
	KeeperServer struct {
		Port       text   `xml:"tcp_port"`
		SecurePort text   `xml:"tcp_port_secure"`
		Hosts      []text `xml:"raft_configuration>server>hostname"`
	} `xml:"keeper_server"`
	TLS struct {
		Certificate  text `xml:"certificateFile"`
		Key          text `xml:"privateKeyFile"`
		CA           text `xml:"caConfig"`
		Verification text `xml:"verificationMode"`
		OnInvalid    text `xml:"invalidCertificateHandler>name"`
	} `xml:"openSSL>client"`
}

type userDirectory struct {
	XMLName    xml.Name
	Name       text `xml:"name"`
	Path       text `xml:"path"`
	KeeperPath text `xml:"zookeeper_path"`
	ReadOnly   text `xml:"readonly"`
}

type ensemble struct {
	Nodes []struct {
		Host   text `xml:"host"`
		Port   text `xml:"port"`
		Secure text `xml:"secure"`
	} `xml:"node"`
	Root     text `xml:"root"`
	Identity text `xml:"identity"`
}

// text is an element's content without the white space round it.
type text string

func (t *text) UnmarshalText(data []byte) error {
	*t = text(bytes.TrimSpace(data))
	return nil
}

func (t text) on() bool { return t == "1" || strings.EqualFold(string(t), "true") }

// readServerConfig prefers the file in which the server has merged its whole config. Without it, the XML files of
// configDir are read in the server's order, with no substitutions. A server with neither gives the defaults.
func readServerConfig(dataDir, configDir string) (*serverConfig, error) {
	merged := filepath.Join(dataDir, "preprocessed_configs", "config.xml")
	if data, err := readFile(merged); err == nil {
		return parseServerConfig(merged, file{data: data})
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	data, err := readFile(filepath.Join(configDir, "config.xml"))
	if errors.Is(err, os.ErrNotExist) {
		return &serverConfig{}, nil
	} else if err != nil {
		return nil, err
	}
	files := []file{{data: data}}
	for _, sub := range []string{"conf.d", "config.d"} {
		more, err := readFiles(filepath.Join(configDir, sub), ".xml")
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return parseServerConfig(configDir, files...)
}

func parseServerConfig(where string, files ...file) (*serverConfig, error) {
	var cfg serverConfig
	for _, f := range files {
		decoder := xml.NewDecoder(bytes.NewReader(f.data))
		decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // only ASCII is used
		if err := decoder.Decode(&cfg); err != nil && !errors.Is(err, io.EOF) {
			return nil, errors.Wrapf(err, "read the server's config in %s", where)
		}
	}
	return &cfg, nil
}

func (c *serverConfig) keeper() (cfg keeper.Config, err error) {
	e := c.ZooKeeper
	if len(e.Nodes) == 0 {
		e = c.Keeper
	}
	cfg = keeper.Config{Root: string(e.Root), Identity: string(e.Identity)}
	secure := false
	add := func(host, port text) {
		cfg.Servers = append(cfg.Servers, net.JoinHostPort(strings.Trim(string(host), "[]"), string(port)))
	}
	for _, node := range e.Nodes {
		add(node.Host, cmp.Or(node.Port, "2181"))
		secure = secure || node.Secure.on()
	}
	if own := c.KeeperServer; len(e.Nodes) == 0 {
		for _, host := range own.Hosts {
			add(host, cmp.Or(own.SecurePort, own.Port, "9181"))
		}
		secure = own.SecurePort != ""
	}
	if len(cfg.Servers) == 0 {
		return cfg, errors.New("it has no node under <zookeeper>, <keeper> or <keeper_server>")
	}
	if secure {
		cfg.TLS, err = c.clientTLS()
	}
	return cfg, err
}

// clientTLS connects as the server itself does.
func (c *serverConfig) clientTLS() (*tls.Config, error) {
	trustAll := c.TLS.Verification == "none" || c.TLS.OnInvalid == "AcceptCertificateHandler"
	conf := &tls.Config{InsecureSkipVerify: trustAll, MinVersion: tls.VersionTLS12} //nolint:gosec // the server's own choice
	if c.TLS.Certificate != "" {
		pair, err := tls.LoadX509KeyPair(string(c.TLS.Certificate), string(cmp.Or(c.TLS.Key, c.TLS.Certificate)))
		if err != nil {
			return nil, errors.Wrap(err, "load the certificate of <openSSL><client>")
		}
		conf.Certificates = []tls.Certificate{pair}
	}
	if c.TLS.CA != "" {
		pem, err := readFile(string(c.TLS.CA))
		if err != nil {
			return nil, errors.WithMessage(err, "load <caConfig>")
		}
		if conf.RootCAs, err = x509.SystemCertPool(); err != nil {
			conf.RootCAs = x509.NewCertPool()
		}
		if !conf.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.Errorf("<caConfig>: %s holds no PEM certificate", c.TLS.CA)
		}
	}
	return conf, nil
}
