# The container's end of the relay. frames.py has the protocol. It needs only Debian's perl-base.
use strict;
use Errno qw(EAGAIN EINTR EINPROGRESS);
use Fcntl qw(F_SETFL O_NONBLOCK);
use Socket qw(:DEFAULT :addrinfo IPPROTO_TCP TCP_NODELAY);

my ($address, $port, $piece, $window, $most) = @ARGV;
my ($input, $output, $next, %open) = ('', '', 1);
$0 = 'sandreel-relay';
$SIG{PIPE} = 'IGNORE';

sub emit { $output .= pack('a N N/a*', $_[0], $_[1], $_[2] // '') }
sub must_wait { $! == EAGAIN || $! == EINTR }
sub drop { delete $open{$_[0]}; emit('X', $_[0]) }

sub socket_for {
    my ($host, $service, $type) = @_;
    my (undef, $found) = getaddrinfo($host, $service, {flags => AI_NUMERICHOST, socktype => $type});
    $found && socket(my $socket, $found->{family}, $type, 0) or return;
    fcntl($socket, F_SETFL, O_NONBLOCK);
    ($socket, $found->{addr});
}

sub adopt {
    my ($id, $socket, $datagrams) = @_;
    binmode $socket;
    fcntl($socket, F_SETFL, O_NONBLOCK);
    setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
    $open{$id} = {socket => $socket, datagrams => $datagrams, credit => $window, pending => ''};
}

sub acknowledge {
    my ($id, $each, $size) = @_;
    return if ($each->{owed} += $size) < $piece;
    emit('C', $id, pack('N', delete $each->{owed}));
}

sub obey {
    my ($kind, $id, $body) = @_;
    if ($kind eq 'O') {
        my ($protocol, $host, $service) = split ' ', $body;
        my $datagrams = $protocol eq 'udp';
        my ($socket, $to) = socket_for($host, $service, $datagrams ? SOCK_DGRAM : SOCK_STREAM);
        my $begun = $socket && (connect($socket, $to) || $! == EINPROGRESS);
        return $begun ? adopt($id, $socket, $datagrams) : drop($id);
    }
    my $each = $open{$id} or return;
    if ($kind eq 'C') { $each->{credit} += unpack('N', $body) }
    elsif ($kind eq 'E') { $each->{ending} = 1 }
    elsif ($kind eq 'X') { length $each->{pending} ? ($each->{closing} = 1) : delete $open{$id} }
    elsif (!$each->{datagrams}) { $each->{pending} .= $body }
    else { send($each->{socket}, $body, 0); acknowledge($id, $each, length $body) }
}

sub advance {
    my ($id, $each, $readable, $writable) = @_;
    if ($writable) {
        my $size = syswrite($each->{socket}, $each->{pending});
        return drop($id) unless defined $size || must_wait;
        substr($each->{pending}, 0, $size, '');
        acknowledge($id, $each, $size);
        return delete $open{$id} if $each->{closing} && !length $each->{pending};
        shutdown($each->{socket}, 1) if !length $each->{pending} && delete $each->{ending};
    }
    return unless $readable;
    my $size = sysread($each->{socket}, my $data, $piece);
    if ($size) { $each->{credit} -= $size; emit('D', $id, $data) }
    elsif (!defined $size) { drop($id) unless must_wait }
    elsif (!$each->{datagrams}) { $each->{ended} = 1; emit('E', $id) }
}

my ($listener, $at) = socket_for($address, $port, SOCK_STREAM);
$listener && setsockopt($listener, SOL_SOCKET, SO_REUSEADDR, 1) && bind($listener, $at)
    && listen($listener, $most) or die "cannot listen on $address: $!\n";
for (\*STDIN, \*STDOUT) { binmode $_; fcntl($_, F_SETFL, O_NONBLOCK) }
emit('L', unpack('x2 n', getsockname $listener), $ENV{JAVA_TOOL_OPTIONS});

while (1) {
    my ($reads, $writes) = ('', '');
    vec($reads, 0, 1) = 1;
    vec($reads, fileno $listener, 1) = keys %open < $most;
    vec($writes, 1, 1) = length $output > 0;
    for (values %open) {
        vec($reads, fileno $_->{socket}, 1) = !$_->{ended} && $_->{credit} >= $piece;
        vec($writes, fileno $_->{socket}, 1) = length $_->{pending} > 0 || $_->{ending};
    }
    select($reads, $writes, undef, undef) > 0 or next;
    for my $id (keys %open) {
        my $number = fileno $open{$id}{socket};
        advance($id, $open{$id}, vec($reads, $number, 1), vec($writes, $number, 1));
    }
    if (vec($reads, fileno $listener, 1) && accept(my $socket, $listener)) {
        adopt($next += 2, $socket);
        emit('O', $next);
    }
    if (vec($reads, 0, 1)) {
        my $size = sysread(STDIN, $input, $window, length $input);
        exit if defined $size ? !$size : !must_wait;
        while (length $input >= 9) {
            my ($kind, $id, $length) = unpack('a N N', $input);
            last if length $input < 9 + $length;
            obey($kind, $id, substr($input, 9, $length));
            substr($input, 0, 9 + $length, '');
        }
    }
    substr($output, 0, syswrite(STDOUT, $output) // (must_wait() ? 0 : exit), '') if length $output;
}
