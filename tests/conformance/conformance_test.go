// Package conformance runs the Gateway API's own suite against lattice. __main__.py sets the scene for it.
package conformance

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/utils/roundtripper"
)

func TestConformance(t *testing.T) {
	// The loopback address at which the stand-in's data plane serves each listener port.
	var plane map[string]string
	require.NoError(t, json.Unmarshal([]byte(os.Getenv("DATA_PLANE")), &plane), "run `make conformance`")

	options := conformance.DefaultOptions(t)
	plane["443"] = terminateTLS(t, options.Clientset, plane["443"])

	timeouts := &options.TimeoutConfig
	// A Gateway's address is that of one of its routes, so the last test's routes must have gone.
	timeouts.TestIsolation = 3 * time.Second
	// The stand-in answers at once, so the tests that cannot pass need not wait for minutes.
	for _, limit := range []*time.Duration{
		&timeouts.GatewayMustHaveAddress, &timeouts.GatewayMustHaveCondition, &timeouts.GatewayStatusMustHaveListeners,
		&timeouts.GatewayListenersMustHaveConditions, &timeouts.HTTPRouteMustHaveCondition,
		&timeouts.RouteMustHaveParents, &timeouts.MaxTimeToConsistency,
	} {
		*limit = 20 * time.Second
	}

	options.RoundTripper = &roundtripper.DefaultRoundTripper{
		Debug:         options.Debug,
		TimeoutConfig: options.TimeoutConfig,
		CustomDialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			if plane[port] == "" {
				return nil, fmt.Errorf("the data plane does not serve port %q", port)
			}
			return (&net.Dialer{}).DialContext(ctx, network, plane[port])
		},
	}
	conformance.RunConformanceWithOptions(t, options)
}

// terminateTLS stands for ACM and Lattice's TLS, with the certificate that the suite's clients trust.
func terminateTLS(t *testing.T, cluster kubernetes.Interface, plain string) string {
	certificate := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		secrets := cluster.CoreV1().Secrets("gateway-conformance-infra")
		secret, err := secrets.Get(hello.Context(), "tls-validity-checks-certificate", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		return &pair, err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: certificate})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, plain)
		}
	}()
	return listener.Addr().String()
}

func relay(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(server, client)
	io.Copy(client, server)
}
